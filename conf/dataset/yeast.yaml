name: yeast
folder: yeast
url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/yeast/
files:
  yeast.arff: "79fd63a4260a1f48cbee5d1c29d02a389e74a223"
shape: [2417, 103, 14]

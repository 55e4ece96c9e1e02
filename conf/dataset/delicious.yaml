name: delicious
folder: delicious
url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/delicious/
files:
  delicious.arff: "68e2a30bbd1b39fa8f78eeb2cf3aa4c4effe1654"
shape: [16105, 500, 983]
half_count: 492

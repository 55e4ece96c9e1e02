name: medical
folder: medical
url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/medical/
files:
  medical.arff: "2ee9bc2c743a99e8030f58a1e35a6f8200e96b75"
shape: [978, 1449, 45]

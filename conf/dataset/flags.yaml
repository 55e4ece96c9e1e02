name: flags
folder: flags
url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/flags/
files:
  flags.arff: "fea98e4afa82495b8db78cfbee4e579ee4a2e2f6"
shape: [194, 19, 7]

name: corel16k
folder: corel16k
url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/corel16k/
files:
  Corel16k001.arff: "263794818d07a7bba908f8bf543d04ea629629c0"
shape: [13766, 500, 153]
or_file: Corel16k001.mat
half_count: 77

name: corel5k
folder: corel5k
url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/corel5k/
files:
  Corel5k-sparse.arff: "03deb99f6c545f7850f428c5be15082d6559e14a"
shape: [5000, 499, 374]

name: bookmark
folder: bookmarks
url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/bookmarks/
files:
  bookmarks.arff: "a48113203c301a7ee4ff55865a66b57b96be9873"
shape: [87856, 2150, 208]

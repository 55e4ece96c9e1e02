name: bibtex
folder: bibtex
url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/bibtex/
files:
  bibtex.arff: "f702c066f053db931fdc208f942eefc6e8762297"
shape: [7395, 1836, 159]

name: enron
folder: enron
url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/enron/
files:
  enron.arff: "6d6126faad983024d483f9fb30e24e01ca04b208"
shape: [1702, 1001, 53]

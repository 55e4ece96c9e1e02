name: cal500
folder: cal500
url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/cal500/
files:
  cal500.arff: "b06cd93b26e4ca3c7242e1ffb69a79099363f36a"
shape: [502, 68, 174]

name: tmc2007
folder: tmc2007
url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/tmc2007/
files:
  tmc2007-500.arff: "2ae5aa9c27ed7cf216bab7e0569d3318062e1920"
shape: [28596, 500, 22]

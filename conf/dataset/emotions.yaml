name: emotions
folder: emotions
url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/emotions/
files:
  emotions.arff: "70f8fca24bef6701bcfed637ff4160aeac5366d8"
shape: [593, 72, 6]

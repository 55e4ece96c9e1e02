name: birds
folder: birds
url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/birds/
files:
  birds-train.arff: "1d9d970e0a2511aebccf7810ae72d623ad8ea44b"
  birds-test.arff: "2ef6bdfa6d2521ac5d692523988b65f4b2424258"
shape: [645, 260, 19]

name: eurlex_dc
folder: eurlex_dc
url: https://media.githubusercontent.com/media/mrapp-ke/Boomer-Datasets/f7e13d57a83f95c00098252641d69f78a8d0c204/
files:
  eurlex-dc.arff: "351bc00056e5fddd34e6f00fe628d1f6952d0a71a89566fee1865edca74fd46e"
shape: [19348, 5000, 412]
keep_features: 100
half_count: 205

name: eurlex_sm
folder: eurlex_sm
url: https://media.githubusercontent.com/media/mrapp-ke/Boomer-Datasets/f7e13d57a83f95c00098252641d69f78a8d0c204/
files:
  eurlex-sm.arff: "2ce96d25c074cda68fd220fbde30141f2238170e8cfcba9ab3991ce998057ddc"
shape: [19348, 5000, 201]
keep_features: 100
half_count: 100

name: mediamill
folder: mediamill
url: https://media.githubusercontent.com/media/mrapp-ke/Boomer-Datasets/f7e13d57a83f95c00098252641d69f78a8d0c204/
files:
  mediamill.arff: "ad7e629d599ac1c80dfabe32fb9f18be28accd8e902515a461497bc48760a72b"
shape: [43907, 120, 101]

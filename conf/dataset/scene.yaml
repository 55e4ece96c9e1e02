name: scene
folder: scene
url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/scene/
files:
  scene-train.arff: "5d7756a16e8dbb8a51ebfd01ff5948fe07e5b2e7"
  scene-test.arff: "8a210ae61b3ce9179dd9209a1199a7ffb74fdd13"
shape: [2407, 294, 6]
or_file: scene.arff

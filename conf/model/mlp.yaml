name: mlp
hidden: [128]

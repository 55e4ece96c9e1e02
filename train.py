"""One method on one dataset: python train.py dataset=yeast loss=gdf"""

from mlcll.cli.train import main

if __name__ == "__main__":
    main()

"""Many datasets, methods and seeds, with a report: python sweep.py experiment=table1"""

from mlcll.cli.sweep import main

if __name__ == "__main__":
    main()

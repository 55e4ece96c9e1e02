name: half
labels: null
count: half # the paper's count where the dataset names one as half_count, else K/2 rounded up

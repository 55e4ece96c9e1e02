# The learning rate falls along half a cosine, to 0 after the last epoch.
name: cosine

# Your own network. It is called with num_features, num_labels and any other keys given here.
name: custom
_target_: null

# Near misses: a weak tagger's best wrong guess is the mark.
name: suggestions
kind: suggestions

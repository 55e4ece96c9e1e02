# Any fully labelled file; see docs/data.md.
name: null # the file's name if null
path: null
format: null
labels: null
xml: null
ignore: []
label_separator: null
decimal: null

# Any fully labelled file; see docs/data.md.
defaults:
  - /file_options@_here_
  - _self_

name: null # the file's name if null
path: null

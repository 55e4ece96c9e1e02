"""What people have said about labels: label cells and lists, files of answers, exports and the log."""

# `count` yes/no questions a row, on labels drawn at random.
name: questions
kind: questions

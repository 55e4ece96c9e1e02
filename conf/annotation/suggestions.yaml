# Near misses: a row's complementary label is the wrong label that a weak tagger scores highest.
name: suggestions
kind: suggestions

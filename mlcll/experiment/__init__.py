"""Plans, runs and scores jobs: the only code that holds true labels beside a learner."""

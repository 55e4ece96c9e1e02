"""Every number that shapes what `auto` learns. docs/model.md has the equations, and what each part is worth.

All were tuned on the benchmark datasets together. Numbers that only trade time or memory against precision, such as a
block's size or a grid's steps, stand beside their code. Read these as `constants.NAME`, so that they can be ablated.
"""

from typing import NamedTuple


class Normal(NamedTuple):
    """The prior of a coefficient that all labels share. Each label's own may deviate from it by `label_scale`."""

    mean: float
    scale: float
    label_scale: float = 0.0


class Ramp(NamedTuple):
    """A share that rises in a straight line, from 0 at `start` to 1 at `stop`."""

    start: float
    stop: float

    def __call__(self, value: float) -> float:
        return min(max((value - self.start) / (self.stop - self.start), 0.0), 1.0)


# Scaling the features

# A block's share of a row's length grows with its non-zeros up to this many, so a long text does not drown all else.
MOST_BLOCK_WEIGHT = 20
COUNT_IDF_POWER = 1.5
FRACTION_IDF_POWER = 0.5  # lower, as fractions usually hold one idf already

# The smooth basis

N_TOPICS = 200  # principal axes of the scaled features
N_LANDMARKS = 400  # of each kernel's Nystroem approximation
N_SMOOTH_COLUMNS = 256
KERNEL_TOPIC_SPANS: tuple[int, ...] = (20, 80)  # each kernel weighs topic k by exp(-k / span)
KERNEL_GAMMA = 1.2  # stored models rely on it
TOPIC_WHITENING = 0.3  # the power of its variance that a topic is divided by, so the largest do not drown the next
N_WHITENED_TOPICS = 40
LINEAR_WEIGHT = 0.3  # of the topics themselves, beside 1 for each kernel

# The prior of each label's function. An axis maps each value of a `Prior` field to its log prior probability.

CHOICE_AXES = {
    "explained": {0.2: -2.5, 0.4: 0.0, 0.65: 0.0, 0.9: 0.0, 0.97: -3.0},
    "label_spread": {0.05: 0.0, 0.2: 0.0, 0.7: -1.0},
    "rare_share": {0.05: 0.0, 0.15: -2.0, 0.4: -4.0},
}
ANSWER_AXES = {
    "explained": {0.08: -3.0, 0.2: -1.0, 0.4: 0.0, 0.65: 0.0, 0.85: 0.0, 0.95: -1.0},
    "label_spread": {0.05: -1.0, 0.2: 0.0, 0.7: 0.0},
    "rare_share": {0.05: 0.0, 0.15: -0.5, 0.4: -1.0},
    "error": {0.005: 0.0, 0.05: -2.0, 0.15: -4.0},
}
# These replace the axes above after other evidence, which may leave little to explain.
GUIDED_AXES = {
    "explained": {0.03: 0.0, 0.08: 0.0, 0.2: 0.0, 0.4: 0.0, 0.65: 0.0, 0.85: -0.5, 0.95: -1.5},
    "label_spread": {0.015: 0.0, 0.05: 0.0, 0.2: 0.0, 0.7: 0.0},
}
CARDINALITY_DECAY = 3.0  # the prior falls by this power, since the likelihood is flat toward large cardinalities
TEMPERING = 0.6  # of the leave-one-out likelihood, which is noisy
MOST_PRIORS_TRIED = 16
# The more variance lies in rare features, the flatter the spectrum of the smooth ones: rare shares, and their powers.
SPECTRUM_POWERS = (0.05, 0.15, 0.4), (1.25, 1.0, 0.7)
# Leave-one-out predictions mislead where questions were chosen, so answers about texts start from a fixed prior.
PRIOR_FOR_TEXTS = {"explained": 0.85, "label_spread": 0.3, "rare_share": 0.15, "error": 0.01}
TUNING_BY_ANSWERS = Ramp(2500, 10_000)  # the tuned prior's share
USUAL_CARDINALITY = 1.5
USUAL_CARDINALITY_OF_TEXTS = 2.2
HIGHEST_USUAL_DENSITY = 0.35
CHOICES_WORTH_THE_USUAL = 10  # so many marks or named labels a label count as much as the usual cardinality

# The coefficients of the prior mean

LEVEL_SCALES = 0.4, 1.5  # of what all cells share, in logits: under the prior for texts, and under a tuned one
TRUST = Normal(0.8, 0.6)  # in how earlier evidence orders the rows; it may well be 0, or negative
TRUST_IN_FREQUENCIES = Normal(0.8, 0.5)  # in how it orders the labels
KEYWORD_COEFFICIENT = Normal(0.7, 0.3)
SIMILARITY_COEFFICIENTS = {  # in logits per standard deviation of the similarity
    "meaning": Normal(0.3, 0.16, 0.2),
    "words": Normal(0.3, 0.16, 0.2),
    "strongest word": Normal(0.25, 0.16, 0.15),
    "examples": Normal(0.64, 0.16, 0.3),
}

# Keywords

N_KEYWORD_SLOTS = 4
KEYWORD_STRENGTHS = 0.3, 0.6, 0.95  # the chance that a keyword brings its label; all equally likely
KEYWORD_COUNT_POWER = 0.5  # a word's prior grows with the rows that hold it, or misspellings would take most of it
KEYWORD_BASE_SHIFT = -0.7  # the expected logit of a label without any keyword, beside that of the density
KEYWORD_ANSWER_ERROR = 0.02  # so that one slip does not rule a keyword out

# Self-training

SIMILARITY_SHARES = {"meaning": 1.0, "words": 0.7, "strongest word": 0.5}  # in choosing a label's first examples
EXAMPLE_FROM = 2.0  # standard deviations of similarity to the description
EXAMPLE_SHARPNESS = 3.0
SELF_TRAINING_RIDGE = 6.0  # against a kernel whose mean diagonal is 1
PSEUDO_LABEL_SHARPNESS = 2.0  # multiplies the logits of a first fit
SELF_TRAINED_SHARE = 0.9  # how far those pseudo-labels replace the first examples

# Marks and named labels

HIGHEST_DENSITY = 0.7  # of relevant cells
PEOPLES_NOISE = 0.45  # their marks are wrong at about half the rate of blind guessing (Wang and others 2025)
# Correct marks on hard data look much like wrong ones on easy data, so even odds of noise count for little.
CONVINCING_LOG_ODDS_OF_NOISE = 0.7
# Uneven frequencies alone give about these log odds of a propensity, and mistaking them for one is costly.
CONVINCING_LOG_ODDS_OF_PROPENSITY = 1.5
CARDINALITY_DECAY_FOR_PROPENSITIES = 2.0  # as CARDINALITY_DECAY, where only the counts of marks are known
CONVICTION_RATE = 2.0  # multiplies the log odds beyond either of those two
# People who err also prefer distant labels, which are rare ones. So with noise, up to half of a propensity is dropped.
PROPENSITY_DROPPED = (-2, -0.3), (0, 0.5)  # log odds of noise, and the shares
SLOPE_UNDER_NOISE = 1.7  # the slope that logits need if they were fitted to people's marks as if none were wrong
# Once answers have checked so many marks that blind ones would hit this many true labels, the trust deals with noise.
ENOUGH_CHECKED_HITS = 3.0

# Answers and edits

AUDIT_ERROR = 0.002  # so that one audited cell cannot rule a model out
MOST_ANSWERS_AN_EDITED_ROW = 15
CARELESS_FROM = 0.04  # a person who is surely wrong more often than this counts for less
USUAL_ERROR = 0.01
MOST_ATTENTION = 0.97
PRIOR_ADDED_LABELS = 3.0  # a label's own additions count against so many at the person's usual rate
YESES_FOR_THE_LEVEL = 50  # with so many among the answers, half of the labels that feedback seems to lack are missing

# Guesses

TRUST_IN_GUESSES = Normal(0.6, 0.4, 0.2)  # in all sources together
UNCHECKED_TRUST = 0.9  # where there is no other evidence
CREDIT_OF_KEYWORDS = 0.3  # the label file's keywords say much what the descriptions say, and miss most rows
WIDEST_GUESSED_FREQUENCY = 2.5  # in logits from the mean label's
RELIANCE_BY_GUESSED_SHARE = Ramp(0.5, 0.75)  # of the logits' spread: from a hint to most of the model
EXPLAINED_BESIDE_GUESSES = 0.2  # good guesses leave little to learn

# Labels that exclude or imply each other

JOINT_COEFFICIENTS = {
    "a rival's own logit": Normal(0.5, 0.25),
    "its similarity to the rows that have it": Normal(0.8, 0.3),
    "its rarity": Normal(0.3, 0.1),
    "a parent's own logit": Normal(1.0, 0.3),
    "a free child's own logit": Normal(1.0, 0.2),
}
JOINT_ROUNDS = 2  # of self-training
JOINT_RIDGE = 6.0  # against a kernel whose mean diagonal is 1
WEIGHT_OF_A_SETTLED_ROW = 15  # beside a row whose label is only probable
PRIOR_ROWS_A_LABEL = 2
USUAL_SHARE_OF_NONE = 0.05
GROUP_SHIFT_SCALE = 1.5
RIVAL_SHIFT_SCALE = 0.5
FREE_CHILD_SHIFT = Normal(0.0, 0.5)
PARENT_SHIFT = Normal(-2.0, 1.5, 1.0)  # a row seldom has a parent without any of its children

# Calibration

LOG_SLOPE_SCALE = 0.2  # of the normal priors on the leave-one-out logits' slope and shift
SHIFT_SCALE = 0.3
UNSEEN_DROPPED = 0.7  # marks cannot show a probability that all labels share, so most of that is dropped

# From probabilities to sets

HAMMING_GAIN_KEPT = 0.67
LOWEST_HAMMING_THRESHOLD = 0.39
# Between these expected F1s, marks go from hiding how many labels a row has to showing it.
CLARITY_BY_F1 = Ramp(0.38, 0.48)
HEDGED_SET_SIZE = 4.0  # while they hide it, in labels
HEDGED_SET_SHARE = 1 / 3  # and at most, as a share of all labels
FIRST_LABEL_EASING = 0.5  # how far the threshold falls for a row's likeliest label
EASING_BY_CARDINALITY = Ramp(0.5, 0.9)  # in full only where most rows have a label
TOO_MANY_TAGS = 1.5  # times the expected number of true labels
NEARLY_THE_BEST_F1 = 0.9

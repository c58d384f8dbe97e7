from .callback import ReduceCallback as ReduceCallback
from .hook import Outcome as Outcome
from .hook import after_training as after_training
from .penalty import impact_penalty as impact_penalty

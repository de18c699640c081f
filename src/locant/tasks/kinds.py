from locant.tasks.build import abstract_weights as abstract_weights

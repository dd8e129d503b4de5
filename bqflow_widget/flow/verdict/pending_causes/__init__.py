"""Why ready, delayed and active jobs have not finished: one function for each cause."""

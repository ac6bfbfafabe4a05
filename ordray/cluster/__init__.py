"""Everything that runs on Ray. No other package imports Ray.

Start with the four files that are named after Ray's libraries:

- ray_data.py tokenises, scores with the oracle and draws labels;
- ray_train.py trains one model on a group of workers;
- ray_tune.py runs a sweep's trials;
- ray_serve.py puts a model behind HTTP.

The files beside them do their bookkeeping, and runtime/ connects to a cluster or starts one.
"""

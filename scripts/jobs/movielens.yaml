# The best users for films that the model has not seen, from MovieLens' files as they are:
#   dmvf run scripts/jobs/movielens.yaml --data ml-latest-small -o movielens
method: lce
output: movielens

inputs:
  content:
    path: movies.csv
    row_id: movieId
    text: title
    categories: genres
  interactions:
    path: ratings.csv
    row_id: movieId
    column_id: userId
    value: rating
    min_value: 4   # Four stars or more are a like,
    count: true    # and each like counts as 1.

hold_out:
  test_size: 0.1

fit:
  n_components: 100
  random_state: 0

evaluate:
  n: 50

export:
  n: 10

report:
  title: MovieLens, held-out films

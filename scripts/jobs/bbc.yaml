# Cluster BBC news stories by their four parts, and score the clusters against the topics in the same file:
#   dmvf run scripts/jobs/bbc.yaml --data FOLDER_WITH_BBC.mat -o bbc
method: deepmvc
output: bbc

inputs:
  views: BBC.mat
  labels: BBC.mat

fit:
  n_clusters: 5

evaluate:

export:
  format: csv

report:
  title: BBC news

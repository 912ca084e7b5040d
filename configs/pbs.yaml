# catsieve run job.yaml --cluster pbs.yaml
type: pbs
jobs: 10
cores: 4
memory: 8GB
walltime: "01:00:00"
queue: workq

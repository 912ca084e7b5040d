# catsieve run job.yaml --cluster lsf.yaml
type: lsf
jobs: 10
cores: 4
memory: 8GB
walltime: "01:00"
queue: normal
use_stdin: true

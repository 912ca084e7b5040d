# catsieve run job.yaml --cluster htcondor.yaml
type: htcondor
jobs: 10
cores: 4
memory: 8GB
disk: 1GB

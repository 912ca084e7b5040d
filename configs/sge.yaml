# catsieve run job.yaml --cluster sge.yaml
type: sge
jobs: 10
cores: 1
memory: 2GB
walltime: "01:00:00"
queue: all.q
resource_spec: m_mem_free=2G

# catsieve run job.yaml --cluster slurm.yaml
type: slurm
jobs: 10                       # kept at this number as jobs end
cores: 4                       # in each job; one worker for each
memory: 8GB                    # for each job
walltime: "01:00:00"           # it may be shorter than the run
queue: normal                  # the partition
# account: my-project
# interface: ib0               # if the nodes cannot reach this machine by its name
# job_script_prologue: [module load python]

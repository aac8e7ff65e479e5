# The deployments that `lfekt up` creates. The worker takes one run at a time, and each dataset has a lock.
# They have no concurrency limit, since Prefect kills a run whose lease on it lapses while a laptop sleeps.
name: lfekt

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $PWD }}" # relative paths in parameters mean what they do in your terminal

deployments:
  - name: full-pipeline
    description: Train and score every fold. With no parameters, on each dataset in logs/.
    entrypoint: lfekt.flows.full_pipeline:full_pipeline
    work_pool: { name: lfekt }

  - name: study
    description: The paper's experiments and their report. With no parameters, on each dataset in logs/.
    entrypoint: lfekt.flows.study:study
    work_pool: { name: lfekt }

  - name: backtest
    description: Train on a log's past and score what came after. With no parameters, on each dataset in logs/.
    entrypoint: lfekt.flows.backtest:backtest
    work_pool: { name: lfekt }

  - name: retrain
    description: Take in new logs, retrain from the champion, and promote the result if it passes the gate.
    entrypoint: lfekt.flows.retrain:retrain
    work_pool: { name: lfekt }
    schedules:
      - { cron: "0 3 * * *", timezone: UTC, slug: nightly }

"""Task queues. `install()` runs once, `work(role)` in a process per role, and `scheduler()` gives f(jobs, time)."""

import asyncio
import json
import math
import os
import time
from datetime import timedelta

import psycopg
import tables
from psycopg_pool import AsyncConnectionPool
from tables import pg_url, run_job, run_job_async, utc


def redis_url():
    return os.environ["BENCH_REDIS"]


class Peer:
    roles = (0, 1)  # one process each
    database = tables.Postgres
    lead_ms = 0.8  # time allowed per job to schedule a burst; raise it if slack_s is negative

    def install(self):
        pass

    def scheduler(self):
        """Does nothing for peers that read the deadline from the order row."""
        return lambda jobs, at: None


class RQScheduler(Peer):
    roles = (0, 1, "scheduler")

    def app(self):
        from redis import Redis
        from rq_scheduler import Scheduler

        return Scheduler(connection=Redis.from_url(redis_url()), interval=0.05)  # default 60

    def work(self, role):
        from rq import SimpleWorker

        if role == "scheduler":
            self.app().run()
        else:
            SimpleWorker(["default"], connection=self.app().connection).work(logging_level="WARNING")

    def scheduler(self):
        app = self.app()
        return lambda jobs, at: [app.enqueue_at(utc(at), run_job, job, job_result_ttl=0) for job in jobs]


class Celery(Peer):
    lead_ms = 1.2
    roles = (0,)

    def task(self):
        import celery

        app = celery.Celery("bench", broker=redis_url())
        app.conf.update(task_ignore_result=True, worker_enable_remote_control=False, worker_prefetch_multiplier=64)
        return app.task(name="close")(run_job)

    def work(self, role):
        self.task().app.worker_main(
            [
                "worker",
                "--pool=prefork",
                "--concurrency=2",
                "--loglevel=WARNING",
                "--without-gossip",
                "--without-mingle",
                "--without-heartbeat",
            ]
        )

    def scheduler(self):
        task = self.task()
        return lambda jobs, at: [task.apply_async([job], eta=utc(at)) for job in jobs]


class Dramatiq(Peer):
    threads = 4
    timeout_ms = 100  # default 1000; bounds how late a delayed message is noticed

    def actor(self):
        import dramatiq
        from dramatiq.brokers.redis import RedisBroker

        return dramatiq.actor(run_job, broker=RedisBroker(url=redis_url()))

    def work(self, role):
        import dramatiq

        broker = self.actor().broker
        broker.emit_after("process_boot")
        dramatiq.Worker(broker, worker_threads=self.threads, worker_timeout=self.timeout_ms).start()
        time.sleep(3600)

    def scheduler(self):
        actor = self.actor()
        return lambda jobs, at: [
            actor.send_with_options(args=(job,), delay=max(0, math.ceil((at - time.time()) * 1000))) for job in jobs
        ]


class Procrastinate(Peer):
    lead_ms = 3.2
    concurrency = 4
    poll = 0.1  # default 5

    def app(self, sync=True, pool=None):
        import procrastinate

        connector = procrastinate.SyncPsycopgConnector if sync else procrastinate.PsycopgConnector
        app = procrastinate.App(connector=connector(conninfo=pg_url()))

        @app.task(name="close")
        async def close(job):
            await run_job_async(pool, job)

        return app

    def install(self):
        with self.app().open() as app:
            app.schema_manager.apply_schema()

    def work(self, role):
        async def main():
            pool = AsyncConnectionPool(pg_url(), min_size=self.concurrency, open=False)
            async with pool, self.app(False, pool).open_async() as app:
                await app.run_worker_async(concurrency=self.concurrency, fetch_job_polling_interval=self.poll)

        import uvloop

        uvloop.run(main())

    def scheduler(self):
        task = self.app().open().tasks["close"]
        return lambda jobs, at: [task.configure(schedule_at=utc(at)).defer(job=job) for job in jobs]


class PgQueuer(Peer):
    """Its own queue connection is asyncpg; the unit of work is still psycopg."""

    lead_ms = 0.08
    batch = 100  # default 10
    max_tasks = 400

    async def queries(self):
        import asyncpg
        import pgqueuer

        return pgqueuer.Queries(pgqueuer.AsyncpgDriver(await asyncpg.connect(pg_url())))

    def install(self):
        async def main():
            await (await self.queries()).install()

        asyncio.run(main())

    def work(self, role):
        async def main():
            import pgqueuer

            manager = pgqueuer.QueueManager(await self.queries())
            async with AsyncConnectionPool(pg_url(), min_size=4, open=False) as pool:

                @manager.entrypoint("close")
                async def close(job):
                    await run_job_async(pool, json.loads(job.payload))

                await manager.run(
                    batch_size=self.batch, max_concurrent_tasks=self.max_tasks, dequeue_timeout=timedelta(seconds=1)
                )

        import uvloop

        uvloop.run(main())

    def scheduler(self):
        from pgqueuer.db import SyncPsycopgDriver
        from pgqueuer.queries import SyncQueries

        queries = SyncQueries(SyncPsycopgDriver(psycopg.connect(pg_url(), autocommit=True)))

        def schedule(jobs, at):
            for start in range(0, len(jobs), 1000):
                payloads = [json.dumps(job).encode() for job in jobs[start : start + 1000]]
                n, delay = len(payloads), timedelta(seconds=at - time.time())
                queries.enqueue(["close"] * n, payloads, [0] * n, execute_after=[delay] * n)

        return schedule

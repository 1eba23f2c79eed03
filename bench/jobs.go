package main

import (
	"cmp"
	"context"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
)

// jobTTL is the TTL of every contender's jobs. It is short, so that a failover is soon over.
const jobTTL = 2 * time.Second

// jobRunner is one client. It waits for a lock, and runs work under it with renewal.
// The work's context ends when the client learns that the lock is lost.
type jobRunner func(ctx context.Context, name string, work func(context.Context)) error

// jobLibrary makes a client of the node at addr.
type jobLibrary func(t *trial, addr string) jobRunner

func redlockJobs(t *trial, addr string) jobRunner {
	r := t.redlock([]string{addr}, redis.Options{}, redlock.WithTTL(jobTTL))
	return func(ctx context.Context, name string, work func(context.Context)) error {
		return r.NewMutex(name).Do(ctx, func(job context.Context) error {
			work(job)
			return nil
		})
	}
}

func redsyncJobs(opts ...redsync.Option) jobLibrary {
	opts = append(opts, redsync.WithExpiry(jobTTL))
	return func(t *trial, addr string) jobRunner {
		r := redsync.New(goredis.NewPool(t.clients([]string{addr}, redis.Options{})[0]))
		return func(ctx context.Context, name string, work func(context.Context)) error {
			m := r.NewMutex(name, opts...)
			if err := m.LockContext(ctx); err != nil {
				return err
			}
			withWatchdog(ctx, work, func(ctx context.Context) error {
				if ok, err := m.ExtendContext(ctx); !ok {
					return cmp.Or(err, redsync.ErrExtendFailed)
				}
				return nil
			})
			return redsyncHeld{m}.Unlock(ctx)
		}
	}
}

// bsmJobs waits with the retry delay of that library's own examples.
func bsmJobs(t *trial, addr string) jobRunner {
	client := redislock.New(t.clients([]string{addr}, redis.Options{})[0])
	return func(ctx context.Context, name string, work func(context.Context)) error {
		l, err := client.Obtain(ctx, name, jobTTL, &redislock.Options{RetryStrategy: redislock.LinearBackoff(100 * time.Millisecond)})
		if err != nil {
			return err
		}
		withWatchdog(ctx, work, func(ctx context.Context) error { return l.Refresh(ctx, jobTTL, nil) })
		return l.Release(ctx)
	}
}

// withWatchdog runs work as bsm/redislock's README advises: it renews every third of the
// TTL, and ends the work's context when that fails. Redsync leaves the loop to its users too.
func withWatchdog(ctx context.Context, work func(context.Context), renew func(context.Context) error) {
	job, end := context.WithCancelCause(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for sleep(job, jobTTL/3) {
			if err := renew(job); err != nil {
				end(err)
			}
		}
	}()
	work(job)
	end(nil)
	<-stopped
}

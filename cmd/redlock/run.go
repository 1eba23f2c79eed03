package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redlock/redlock"
)

// errInterrupted stands for a Ctrl-C that ended the wait or the program. It is not printed.
var errInterrupted = errors.New("interrupted")

// run runs the program under the lock. It prints nothing while the program runs,
// since a write to a full or broken pipe could keep it from acting on a loss.
func run(locks *redlock.Redlock, c *config) (int, error) {
	path, err := exec.LookPath(c.args[0])
	switch {
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return exitNotFound, err
	case err != nil:
		return exitCannotRun, err
	}

	j := &job{config: c, program: program{path, c.args}, locks: locks, mutex: newMutex(locks, c), signals: make(chan os.Signal, 64)}
	catch(j.signals, endingSignals...)
	interrupts := make(chan os.Signal, 1)
	catch(interrupts, syscall.SIGINT)

	status, err := j.run()
	if errors.Is(err, errSurvivors) {
		return status, err // what is left of the lock is better than nothing
	}
	switch released := j.release(); {
	case err != nil:
		return status, err
	case status == exitSignal+int(syscall.SIGINT) && len(interrupts) > 0 && (released == nil || !j.started):
		return status, errInterrupted
	case !j.started:
		return status, nil
	case errors.Is(released, redlock.ErrLost):
		return exitLost, released
	default: // if the release went unconfirmed, the work was valid all the same
		return status, released
	}
}

// release unlocks. If the program never started, it leaves no minimum hold, so that
// another machine can run it.
func (j *job) release() error {
	switch {
	case j.started || j.minHold == 0:
	case !j.read && !j.semaphore:
		// A Mutex cannot drop its minimum hold, but it can hand the lock to one that has none.
		if ticket, err := j.mutex.Handoff(); err == nil {
			ctx, cancel := context.WithTimeout(context.Background(), handoffPatience)
			defer cancel()
			plain := j.locks.NewMutex(j.name, redlock.WithMinHold(0))
			if err := plain.Adopt(ctx, ticket); err != nil {
				return err
			}
			return plain.Unlock(ctx)
		}
	case j.minHold > j.ttl:
		return nil // a shared lock cannot be handed on, so it is left to expire
	}
	return j.mutex.Unlock(context.Background())
}

// handoffPatience is for nodes that do not answer, for which Adopt would wait a whole TTL.
const handoffPatience = 5 * time.Second

func newMutex(locks *redlock.Redlock, c *config) *redlock.Mutex {
	switch {
	case c.read:
		return locks.NewReadMutex(c.name)
	case c.semaphore:
		return locks.NewPermit(c.name, c.permits)
	}
	return locks.NewMutex(c.name)
}

// job is one run of the program.
type job struct {
	*config
	program program
	locks   *redlock.Redlock
	mutex   *redlock.Mutex
	signals chan os.Signal

	held    context.Context // ends when the lock is lost
	env     []string        // the program's environment
	started bool
}

// run returns only when nothing of the program runs, so the caller may unlock,
// or else with errSurvivors.
func (j *job) run() (int, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stopReaping := reapOrphans()
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = j.acquire(ctx)
	}()
	select {
	case sig := <-j.signals:
		cancel()
		<-done // it may have won just now, and Unlock must come after that
		return exitSignal + int(sig.(syscall.Signal)), nil
	case <-done:
	}
	switch taken := errors.Is(err, redlock.ErrTaken); {
	case taken && j.takenStatus == 0:
		return 0, nil
	case taken:
		return j.takenStatus, err
	case err != nil:
		return statusOf(err), err
	}
	stopReaping()
	// The clock tells of a pause of this process sooner than the context does.
	if j.held.Err() != nil || time.Until(j.termTime()) <= 0 {
		return exitUnavailable, errors.New("the lock was lost before the program could start")
	}

	catch(j.signals, passedSignals...)
	child, err := startChild(j.program, j.env, j.killTime())
	if err != nil {
		return exitCannotRun, err
	}
	status, err := j.supervise(child)
	j.started = !errors.Is(err, errCannotStart)
	return status, err
}

// acquire takes the lock, starts to renew it, and takes the fence if this kind has one.
func (j *job) acquire(ctx context.Context) error {
	if err := j.lock(ctx); err != nil {
		return err
	}
	j.held = j.mutex.KeepAlive(context.Background())

	// An inherited fence belongs to another lock.
	const variable = "REDLOCK_FENCE="
	j.env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, variable) })
	if j.read || j.semaphore {
		return nil
	}
	fence, err := j.mutex.Fence(ctx)
	if err != nil {
		return err
	}
	j.env = append(j.env, fmt.Sprint(variable, fence))
	return nil
}

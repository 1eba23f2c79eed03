package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// child is the job: the program, and all its descendants.
//
//	command         holds the lock, and gives the watcher its orders
//	├─ witness      tells which signals the job has had already
//	└─ watcher      signals the job, and kills it if the lock is not renewed; has a session of its own
//	   └─ program   begins as the starter
//
// The program shares the command's process group, so the terminal and the shell treat
// the two as one, with no code here. Whatever then stops or kills the command ends its
// renewals, and the watcher acts on that. If the watcher dies, the command adopts the
// job and kills it.
type child struct {
	job          tree // the watcher's descendants
	orphans      tree // the job, if the watcher has died
	witness      *witness
	watcher      helper
	watcherEnded chan syscall.WaitStatus

	// Goroutines send the orders, so that a watcher that hangs cannot hold up the command.
	deadlines chan time.Time // the latest one that is not yet sent
	signals   chan receivedSignal
}

type receivedSignal struct {
	signal syscall.Signal
	time   time.Time
}

// startChild starts p, unless the deadline for killing it passes first. It must be called
// from the main goroutine.
func startChild(p program, env []string, deadline time.Time) (*child, error) {
	c := &child{
		watcherEnded: make(chan syscall.WaitStatus, 1),
		deadlines:    make(chan time.Time, 1),
		signals:      make(chan receivedSignal, 1024),
	}
	if err := c.startWatcher(env); err != nil {
		return nil, fmt.Errorf("cannot watch over the program: %w", err)
	}
	c.witness = startWitness()
	_ = c.watcher.Encode(assignment{p, instantOf(deadline)}) // if the watcher has died, wait says so
	go func() {
		for deadline := range c.deadlines {
			_ = c.watcher.Encode(order{Deadline: instantOf(deadline)})
		}
	}()
	go func() {
		for s := range c.signals {
			_ = c.watcher.Encode(order{Signal: s.signal, GroupHasIt: c.witness.saw(s.signal, s.time)})
		}
	}()
	return c, nil
}

func (c *child) startWatcher(env []string) (err error) {
	if c.orphans, err = newTree(); err != nil {
		return err
	}
	if c.watcher, err = startHelper(watcherName, env, nil); err != nil {
		return err
	}
	c.job = tree{root: statOf(c.watcher.Pid).proc}
	go func() {
		status := reapUntil(c.watcher.Pid)
		for ; status.Stopped(); status = reapUntil(c.watcher.Pid) {
			_ = c.watcher.Signal(syscall.SIGCONT)
		}
		c.watcherEnded <- status
	}()
	var ready readiness
	if c.watcher.Decode(&ready) != nil {
		return fmt.Errorf("%s ended with status %d", watcherName, exitStatus(<-c.watcherEnded))
	}
	if ready.Failure != "" {
		<-c.watcherEnded
		return errors.New(ready.Failure)
	}
	return nil
}

// setDeadline tells the watcher when to kill the job.
func (c *child) setDeadline(t time.Time) {
	select {
	case <-c.deadlines:
	default:
	}
	c.deadlines <- t
}

// pass gives the program a signal that the command got, unless it got that too.
func (c *child) pass(sig syscall.Signal) {
	select {
	case c.signals <- receivedSignal{sig, time.Now()}:
	default: // a flood of signals must not keep the command from acting on a loss
	}
}

// terminate sends TERM to the whole job.
func (c *child) terminate() { go func() { _ = c.watcher.Encode(order{Terminate: true}) }() }

// kill does what the watcher is doing by now, in case that hangs.
func (c *child) kill() { go c.job.kill() }

// wait returns the program's exit status once the whole job has ended. A shell, for
// one, dies of TERM at once while the command that it ran is still winding down.
func (c *child) wait() (int, error) {
	status := <-c.watcherEnded
	c.witness.dismiss()
	var o outcome
	switch {
	case c.watcher.Decode(&o) != nil:
		go c.orphans.kill()
		c.orphans.wait()
		return 0, fmt.Errorf("the job was killed, since its %s ended with status %d", watcherName, exitStatus(status))
	case o.Overdue:
		return 0, errNotRenewed
	case o.StartFailure != "":
		return 0, fmt.Errorf("%w: %s", errCannotStart, o.StartFailure)
	}
	return o.Status, nil
}

// survivors names what is left of the job.
func (c *child) survivors() string {
	job := c.job
	if !job.root.exists() {
		job = c.orphans
	}
	var pids []int
	for p := range job.all {
		pids = append(pids, p.pid)
	}
	return fmt.Sprint("processes ", pids)
}

// reapOrphans reaps the command's children until stop is called, which must be before
// startChild. A container's first process inherits orphans, such as those of health checks.
func reapOrphans() (stop func()) {
	ended, stopped := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(ended, syscall.SIGCHLD)
	go func() {
		for {
			reap(func(int, syscall.WaitStatus) {})
			select {
			case <-ended:
			case <-stopped:
				return
			}
		}
	}()
	return func() {
		signal.Stop(ended)
		stopped <- struct{}{}
	}
}

// dieOfInterrupt ends the command by INT if it runs in a shell's foreground. Only then
// does bash take a Ctrl-C as meant for its script or loop too.
func dieOfInterrupt() {
	if self := os.Getpid(); statOf(self).foreground && sessionOf(self) != self {
		signal.Reset(syscall.SIGINT)
		_ = syscall.Tgkill(self, syscall.Gettid(), syscall.SIGINT)
	}
}

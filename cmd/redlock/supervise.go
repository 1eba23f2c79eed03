package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/redlock/redlock"
)

var (
	errNotRenewed = fmt.Errorf("%w: it was not renewed in time", redlock.ErrLost)
	errSurvivors  = errors.New("the job could not be ended, and may run beside the next holder")
)

// ttlPerGrace is the least TTL, as a multiple of -grace. Renewal begins when two thirds
// of the TTL are left, so it then has nearly a third to succeed in before TERM.
const ttlPerGrace = 4

// killPatience is how long killed processes may take to go. A large one needs a while.
const killPatience = 5 * time.Second

// Unless the lock is renewed first, the job gets TERM at termTime and KILL at killTime.
// The twentieth of the TTL that follows each is for a late timer, and for the kernel to
// end the processes.
func (j *job) termTime() time.Time { return j.killTime().Add(-j.ttl/20 - j.grace) }
func (j *job) killTime() time.Time { return j.mutex.Until().Add(-j.ttl / 20) }

// supervise passes signals on until the child has ended, and ends it before the lock does.
func (j *job) supervise(child *child) (int, error) {
	var status int
	var failure error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		status, failure = child.wait()
	}()

	var (
		lost       = j.held.Done()
		terminated error // why the job got TERM
		killed     bool
		next       <-chan time.Time
	)
	// Each turn reads the validity afresh, so a renewal that comes after TERM still puts off KILL.
	for {
		if terminated == nil && (j.held.Err() != nil || time.Until(j.termTime()) <= 0) {
			terminated = errNotRenewed
			child.terminate()
		}
		switch {
		case killed:
		case terminated == nil:
			next = time.After(time.Until(j.termTime()))
		case time.Until(j.killTime()) > 0:
			next = time.After(time.Until(j.killTime()))
		default:
			child.kill()
			killed, next = true, time.After(killPatience)
		}

		select {
		case sig := <-j.signals:
			child.pass(sig.(syscall.Signal))
		case <-j.renewed:
			child.setDeadline(j.killTime())
		case <-lost:
			lost = nil
			child.setDeadline(j.killTime())
		case <-next:
			if killed {
				return exitLost, fmt.Errorf("%w: %w: %s", redlock.ErrLost, errSurvivors, child.survivors())
			}
		case <-ended:
			if errors.Is(failure, errCannotStart) {
				return exitCannotRun, failure
			}
			if err := cmp.Or(context.Cause(j.held), terminated, failure); err != nil {
				return exitLost, err
			}
			return status, nil
		}
	}
}

package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock"
)

const defaultTTL = 10 * time.Second // the library's

// config is what the command line asks for.
type config struct {
	verb    string // a key of verbs
	nodes   string
	options []redlock.Option
	name    string // for list, a prefix
	json    bool
	strict  bool
	now     bool // revoke frees the lock at once

	// The rest is for run.
	args       []string // the program and its arguments
	ttl, grace time.Duration
	minHold    time.Duration
	renewed    chan struct{} // hears of each renewal
	try        bool          // do not wait
	read       bool
	semaphore  bool
	permits    int

	takenStatus int // the exit status if the lock is taken; with 0, nothing is printed about that
}

// errVersion is to -version what flag.ErrHelp is to -h.
var errVersion = errors.New("the version was asked for")

// parseArgs leaves it to the library to judge the nodes and the options' values. No error
// shows a password, though a misplaced argument may be a URL that has one.
func parseArgs(args []string) (*config, error) {
	c := &config{renewed: make(chan struct{}, 1)}
	if len(args) > 0 {
		c.verb = args[0]
	}
	switch {
	case slices.Contains([]string{"-h", "-help", "--help", "help"}, c.verb):
		return nil, flag.ErrHelp
	case c.verb == "-version", c.verb == "--version":
		return nil, errVersion
	case verbs[c.verb] == nil:
		return nil, errors.New("the first argument must be run, list, inspect, revoke, trust or check; see redlock -h")
	}

	var o optionFlags
	flags := c.newFlags(&o)
	if err := c.parseOperands(flags, args[1:]); err != nil {
		return nil, withoutPasswords(err)
	}
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	if err := c.setOptions(o, given); err != nil {
		return nil, withoutPasswords(err)
	}
	if strings.TrimSpace(c.nodes) == "" {
		return nil, errors.New("no nodes: list them in REDLOCK_NODES or -nodes")
	}
	return c, nil
}

// optionFlags are those that only become the library's options.
type optionFlags struct {
	prefix, guard, owner string
	nodeTimeout, wait    time.Duration
}

func (c *config) newFlags(o *optionFlags) *flag.FlagSet {
	flags := flag.NewFlagSet(c.verb, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	// DurationVar would call a missing unit just "parse error".
	duration := func(d *time.Duration, name string) {
		flags.Func(name, "", func(text string) (err error) {
			if *d, err = time.ParseDuration(text); err != nil {
				cause, _, _ := strings.Cut(err.Error(), ` "`) // flag quotes the value already
				return errors.New(cause)
			}
			return nil
		})
	}
	flags.StringVar(&c.nodes, "nodes", os.Getenv("REDLOCK_NODES"), "")
	flags.StringVar(&o.prefix, "prefix", os.Getenv("REDLOCK_PREFIX"), "")
	flags.StringVar(&o.guard, "guard", os.Getenv("REDLOCK_GUARD"), "")
	duration(&c.ttl, "ttl")
	duration(&o.nodeTimeout, "node-timeout")
	switch c.verb {
	case "run":
		flags.StringVar(&o.owner, "owner", "", "")
		duration(&o.wait, "wait")
		duration(&c.minHold, "min-hold")
		duration(&c.grace, "grace")
		flags.IntVar(&c.takenStatus, "conflict-exit-code", exitTaken, "")
		flags.IntVar(&c.permits, "permits", 0, "")
		flags.BoolVar(&c.read, "read", false, "")
	case "revoke":
		flags.BoolVar(&c.now, "now", false, "")
	case "check":
		flags.BoolVar(&c.strict, "strict", false, "")
		fallthrough
	case "list", "inspect":
		flags.BoolVar(&c.json, "json", false, "")
	}
	return flags
}

// parseOperands reads "[flags] [NAME [flags]] [-- COMMAND...]".
func (c *config) parseOperands(flags *flag.FlagSet, args []string) error {
	if err := flags.Parse(args); err != nil {
		return err
	}
	named := flags.NArg() > 0
	if named {
		c.name, args = flags.Arg(0), flags.Args()[1:]
		if dashes := slices.Index(args, "--"); dashes >= 0 {
			args, c.args = args[:dashes], args[dashes+1:]
		} else if c.verb == "run" {
			args = nil // they are meant for the program, so it would mislead to call one an unknown flag
		}
		if err := flags.Parse(args); err != nil {
			return err
		}
	}
	switch extra := flags.NArg() > 0; {
	case c.verb == "run" && (extra || len(c.args) == 0):
		return errors.New("run takes NAME -- COMMAND [ARG...]")
	case c.verb == "run":
	case (c.verb == "check" || c.verb == "trust") && named:
		return fmt.Errorf("%s takes only flags", c.verb)
	case c.verb == "list" && (extra || len(c.args) > 0):
		return errors.New("list takes one PREFIX at most")
	case (c.verb == "inspect" || c.verb == "revoke") && (!named || extra || len(c.args) > 0):
		return fmt.Errorf("%s takes one NAME", c.verb)
	}
	return nil
}

func (c *config) setOptions(o optionFlags, given map[string]bool) error {
	c.try, c.semaphore = given["wait"] && o.wait == 0, given["permits"]
	if !given["ttl"] {
		c.ttl = max(defaultTTL, c.grace*ttlPerGrace)
	}
	switch {
	case c.read && c.semaphore:
		return errors.New("-read and -permits exclude each other")
	case c.takenStatus < 0 || c.takenStatus > 255:
		return errors.New("-conflict-exit-code must be from 0 to 255")
	case c.grace < 0:
		return errors.New("-grace must not be negative")
	case c.grace > 0 && c.grace > c.ttl/ttlPerGrace:
		return fmt.Errorf("-grace %v needs a TTL that is %d times as long", c.grace, ttlPerGrace)
	}
	c.options = []redlock.Option{
		redlock.WithKeyPrefix(o.prefix),
		redlock.WithMinHold(c.minHold),
		redlock.WithMaxExtensions(math.MaxInt),
		redlock.WithObserver(c.observe),
	}
	if given["owner"] {
		c.options = append(c.options, redlock.WithOwner(o.owner))
	}
	if given["node-timeout"] {
		c.options = append(c.options, redlock.WithNodeTimeout(o.nodeTimeout))
	}
	if o.wait != 0 {
		c.options = append(c.options, redlock.WithMaxWait(o.wait))
	}
	switch o.guard {
	case "":
	case "off":
		c.options = append(c.options, redlock.WithoutRestartGuard())
	default:
		maxTTL, err := time.ParseDuration(o.guard)
		if err != nil {
			return fmt.Errorf("-guard or REDLOCK_GUARD must be off or a duration: %w", err)
		}
		c.options = append(c.options, redlock.WithRestartGuard(maxTTL))
		// The other verbs take no lock, so they must not fail over the default TTL.
		if c.verb != "run" && !given["ttl"] && maxTTL > 0 {
			c.ttl = min(c.ttl, maxTTL)
		}
	}
	c.options = append(c.options, redlock.WithTTL(c.ttl))
	return nil
}

func (c *config) observe(e redlock.Event) {
	if e.Kind == redlock.EventExtended {
		select {
		case c.renewed <- struct{}{}:
		default:
		}
	}
}

// withoutPasswords cleans an error that quotes a bad value. With an
// empty $TTL, the value in "-ttl $TTL -nodes=redis://:password@host" is the next flag.
func withoutPasswords(err error) error {
	if errors.Is(err, flag.ErrHelp) {
		return err
	}
	text := regexp.MustCompile(`(?s)://.*@`).ReplaceAllString(err.Error(), "://...@")
	text = regexp.MustCompile(`password=\S*`).ReplaceAllString(text, "password=...") // of a Sentinel's master
	return fmt.Errorf("%s; see redlock -h", text)
}

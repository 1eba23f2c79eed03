package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// describe returns the versions and the hardware.
func (b bench) describe(ctx context.Context) (string, error) {
	client := redis.NewClient(&redis.Options{Addr: b.servers[0].Addr})
	defer client.Close()
	info := client.InfoMap(ctx, "server")
	if err := info.Err(); err != nil {
		return "", err
	}
	versions := []string{runtime.Version(), "Redis " + info.Item("Server", "redis_version")}
	if v := info.Item("Server", "valkey_version"); v != "" {
		versions[1] = "Valkey " + v
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range build.Deps {
			if name := regexp.MustCompile(`/(go-redis|redsync|bsm/redislock)(/v\d+)?$`).FindStringSubmatch(dep.Path); name != nil {
				versions = append(versions, name[1]+" "+dep.Version)
			}
		}
	}
	cpu := "unknown processor"
	cpuInfo, _ := os.ReadFile("/proc/cpuinfo") // Linux only
	if model := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(cpuInfo); model != nil {
		cpu = string(model[1])
	}
	return fmt.Sprintf("- Versions: %s.\n- Hardware: %s, %s/%s, %d CPUs (GOMAXPROCS %d), shared by the callers and all %d servers.\n\n",
		strings.Join(versions, ", "), cpu, runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.GOMAXPROCS(0), nodes), nil
}

func (r result) table() string {
	var b strings.Builder
	fmt.Fprintf(&b, "### %s\n\n`%s`: median of %d × %v.\n\n", r.title, r.name, r.rounds, r.window)
	lead, first := r.metrics[0], r.rows[0].name
	head := []string{"", string(lead), "range", "first row ÷ this"}
	for _, m := range r.metrics[1:] {
		head = append(head, string(m))
	}
	b.WriteString(tableLine(append(head, "failed calls")...))
	b.WriteString("|---|" + strings.Repeat("--:|", len(head)) + "\n")

	var notes strings.Builder
	for _, row := range r.rows {
		values, median := r.values(row.name, lead), r.median(row.name, lead)
		spread := number(quantile(values, 0)) + " to " + number(quantile(values, 1))
		cells := []string{row.name, number(median), spread, number(r.median(first, lead) / median)}
		for _, m := range r.metrics[1:] {
			cells = append(cells, number(r.median(row.name, m)))
		}
		failed, example := r.failures(row.name)
		b.WriteString(tableLine(append(cells, number(float64(failed)))...))
		notes.WriteString(tryoutNote(row.name, r.tryouts[row.name]))
		if example != nil {
			firstLine, _, _ := strings.Cut(example.Error(), "\n")
			fmt.Fprintf(&notes, "- A failure of *%s*: `%.160s`\n", row.name, firstLine)
		}
	}
	if notes.Len() > 0 {
		b.WriteString("\n" + notes.String())
	}
	return b.String() + "\n"
}

func tryoutNote(row string, tryouts []tryout) string {
	if len(tryouts) == 0 {
		return ""
	}
	var scores []string
	for _, t := range tryouts {
		score := t.name + ": " + number(t.score)
		if t.failed > 0 {
			score += fmt.Sprintf(" (%s failed)", number(float64(t.failed)))
		}
		scores = append(scores, score)
	}
	return fmt.Sprintf("- *%s* is **%s**. Tried: %s.\n", row, tryouts[0].name, strings.Join(scores, "; "))
}

func tableLine(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// number gives three significant digits or all whole ones, with thousands marked.
func number(x float64) string {
	switch {
	case math.IsNaN(x):
		return "n/a"
	case x < 0:
		return "-" + number(-x)
	case math.IsInf(x, 1):
		return "∞"
	case x < 100:
		return strconv.FormatFloat(x, 'g', 3, 64)
	}
	s := strconv.FormatFloat(x, 'f', 0, 64)
	for i := len(s) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

const beginMarker, endMarker = "<!-- bench:begin -->", "<!-- bench:end -->"

// splitDoc returns what a file has before and after the markers.
func splitDoc(path string) (before, after string, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", "", err
	}
	before, rest, _ := strings.Cut(string(text), beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return "", "", fmt.Errorf("%s needs %s and then %s", path, beginMarker, endMarker)
	}
	return before, after, nil
}

func rewriteDoc(path, report string) error {
	before, after, err := splitDoc(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(before+beginMarker+"\n\n"+report+endMarker+after), 0o644)
}

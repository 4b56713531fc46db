package images

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/lockrun/lockrun/test/testbed"
)

const checkFiles = "cat /files/* | wc -c"

// pushManyFiles pushes an image in which checkFiles prints 60.
func (r *registry) pushManyFiles() string {
	layers := [][]byte{busybox(r.t)}
	for i := range 3 {
		var entries []string
		for j := range 20 {
			entries = append(entries, fmt.Sprintf("files/%d-%d text=x", i, j), fmt.Sprintf("closed/%d-%d/ mode=500 owner=%d:1", i, j, j))
		}
		layers = append(layers, testbed.Layer(r.t, entries...))
	}
	return r.push(testbed.SavedImage(r.t, "{}", layers...), "app")
}

func TestKilledPullAndRemoval(t *testing.T) {
	kills, err := strconv.Atoi(os.Getenv("LOCKRUN_TEST_KILLS"))
	if err != nil {
		kills = 12
	}
	forEachCaller(t, func(u *user, _ bool) {
		name, random := startRegistry(u.t, false).pushManyFiles(), rand.New(rand.NewPCG(5, 0))
		took := map[string]time.Duration{}
		for _, verb := range []string{"pull", "rm"} {
			start := time.Now()
			u.image(verb, name)
			took[verb] = time.Since(start)
		}
		landed := 0
		kill := func(verb string) {
			process := testbed.Start(u.t, u.lockrun("image", verb, name))
			time.Sleep(time.Duration(random.Int64N(int64(took[verb]))))
			_ = process.Cmd.Process.Kill()
			if process.Wait().Code < 0 {
				landed++
			} else {
				took[verb] = took[verb] * 9 / 10
			}
			for _, listed := range u.list() {
				u.sees(listed.ID, checkFiles, "60\n")
			}
		}
		for range (kills + 2) / 3 {
			kill("pull")
			u.sees(name, checkFiles, "60\n")
			kill("rm")
			u.image("prune", "--all")
			u.wantEmpty()
		}
		u.t.Logf("%d kills landed", landed)
	})
}

// stalled returns the name of an image whose last layer's download pauses half-way until resume is called.
func (r *registry) stalled() (name string, reached *atomic.Bool, resume func(), layerRequests *atomic.Int32) {
	r.pushManyFiles()
	digests, resumed := r.layerDigests("app"), make(chan struct{})
	reached, layerRequests = new(atomic.Bool), new(atomic.Int32)
	host := r.behind(func(w http.ResponseWriter, request *http.Request, pass http.Handler) bool {
		if strings.HasSuffix(request.URL.Path, digests[0]) {
			layerRequests.Add(1)
		}
		if !strings.HasSuffix(request.URL.Path, digests[len(digests)-1]) || reached.Swap(true) {
			return false
		}
		sendHalf(w, request, pass)
		select {
		case <-resumed:
		case <-request.Context().Done():
		}
		return true
	})
	return host + "/app", reached, func() { close(resumed) }, layerRequests
}

func (u *user) awaitStall(reached *atomic.Bool) {
	testbed.WaitFor(u.t, "all but the last layer", func() bool { return reached.Load() && len(u.stored("blobs")) == 3 })
}

func TestInterruptedPullKeepsItsDownloads(t *testing.T) {
	u := newUser(t)
	name, reached, _, layerRequests := startRegistry(t, false).stalled()
	process := testbed.Start(t, u.lockrun("--image", name, "--", "true"))
	u.awaitStall(reached)
	process.Signal(syscall.SIGINT)
	equal(t, "how the run ended", process.Wait().Code, -int(syscall.SIGINT))
	equal(t, "images", len(u.list()), 0)
	u.wantEmpty("tmp", "layers")
	u.sees(name, checkFiles, "60\n")
	equal(t, "downloads of the first layer", layerRequests.Load(), 1)
}

func TestConcurrentPullsAndPrune(t *testing.T) {
	u := newUser(t)
	name, reached, resume, layerRequests := startRegistry(t, false).stalled()
	var runs []*testbed.Process
	for range 5 {
		runs = append(runs, testbed.Start(t, u.lockrun("--image", name, "--", "sh", "-c", checkFiles)))
	}
	u.awaitStall(reached)
	u.image("prune", "--all")
	resume()
	for _, run := range runs {
		equal(t, "a run's output", u.succeeded(run.Wait()), "60\n")
	}
	equal(t, "downloads of the first layer", layerRequests.Load(), 1)
	u.wantEmpty("tmp")
}

func TestImportsRaceWithRemovals(t *testing.T) {
	u := newUser(t)
	archive := saved(t, "greeting text=hello")
	var workers []*testbed.Process
	for i := range 3 {
		workers = append(workers, testbed.Start(t, u.program("sh", "-ec", fmt.Sprintf(`for round in 1 2 3 4; do
			$LOCKRUN image import %s app:%d >&2; $LOCKRUN --image app:%[2]d -- cat /greeting
			$LOCKRUN image rm app:%[2]d >&2; $LOCKRUN image prune >&2; done`, archive, i))))
	}
	for _, worker := range workers {
		equal(t, "a worker's output", u.succeeded(worker.Wait()), strings.Repeat("hello", 4))
	}
	u.image("prune")
	u.wantEmpty()
}

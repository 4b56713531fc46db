package box

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/snapshot"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sys/deadline"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// keeper serves one start of a box. Once the box has stopped it stays only to keep a --ttl.
type keeper struct {
	box *Box
	// clock is for --idle-timeout and --ttl.
	clock deadline.Clock
	jobs  jobTable
	shell shell
	// limits are the policy's, which never change.
	limits policy.Policy

	// freezing is taken before mutex.
	freezing sync.Mutex
	mutex    sync.Mutex
	changed  sync.Cond
	record   record
	policy   policy.Policy
	// sandbox is nil once the box has stopped.
	sandbox *sandbox.Instance
	paused  bool
	// stopping: it takes no more commands. brief: it was started for a file verb, and stops once nothing uses it.
	stopping, brief bool
	// expiring: the box went idle, and stays stopped only until it is removed.
	expiring bool
	// killer is why the box is stopping, as [sandbox.Execution.Blame] takes it.
	killer string
	// holds counts the callers that need the files still, starting those that are putting a process
	// in the sandbox, commands those that run, reporting those being told of an end, and users all
	// that keep the box from being idle.
	holds, starting, commands, reporting, users int
	cancelIdle                                  func()
	trimming                                    *time.Timer
}

// Keep is a keeper's whole life.
func Keep(dir string) error {
	if _, err := unix.GetsockoptUcred(starterFD, unix.SOL_SOCKET, unix.SO_PEERCRED); err != nil {
		return fmt.Errorf("%s is for lockrun's own use", KeeperFlag)
	}
	unix.CloseOnExec(starterFD)
	unix.CloseOnExec(lockFD)
	_ = os.WriteFile("/proc/self/comm", []byte("lockrun-box"), 0)
	starter := &conn{fd: starterFD}
	k := &keeper{box: &Box{Name: filepath.Base(dir), dir: dir}, cancelIdle: func() {}}
	k.changed.L = &k.mutex
	listener, err := k.start(starter.say)
	starter.finish(nil, err)
	if err != nil {
		return err
	}
	starter.close()
	go k.stopAfter(k.sandbox.AwaitEnd)
	if !k.record.Expires.IsZero() {
		k.clock.After(max(time.Until(k.record.Expires), 1), k.expire)
	}
	k.use()()
	for {
		fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
		if err == nil {
			go k.serve(&conn{fd: fd})
		} else if !errors.Is(err, unix.EINTR) {
			time.Sleep(10 * time.Millisecond) // out of descriptors or memory, until a command ends
		}
	}
}

func (k *keeper) start(say event.Sink) (listener int, err error) {
	b := k.box
	if k.record, k.policy, err = b.read(); err != nil {
		return -1, err
	}
	k.limits = k.policy
	p := k.policy
	if p.Seccomp != "" {
		p.Seccomp = b.path(seccompFile)
	}
	// It never falls back from what it has had, and its --cow changes are in one mode's form.
	if k.record.Isolation == policy.IsolationNamespaces || k.record.Isolation != "" && len(p.Cow) > 0 {
		p.Isolation = k.record.Isolation
	}
	if _, err := os.Lstat(b.path(sandbox.SharedMemoryDir)); err == nil {
		if err := snapshot.Remove(b.path(sandbox.SharedMemoryDir)); err != nil {
			return -1, err
		}
	}
	if k.sandbox, err = sandbox.StartInstance(p, b.dir, k.record.PinnedInputs, say); err != nil {
		return -1, err
	}
	if err = k.noteStart(); err == nil {
		listener, err = b.listen()
	}
	if err != nil {
		return -1, errors.Join(err, k.sandbox.Stop())
	}
	return listener, nil
}

// noteStart lets a box start on a full disk, so that its files can be saved or deleted, unless it has
// more to note than its cgroups. Those only serve to clear up after a crash.
func (k *keeper) noteStart() error {
	last := k.record
	enforced, _ := k.sandbox.Enforced()
	k.record.Isolation, k.record.Cgroups = enforced.Isolation, k.sandbox.Cgroups()
	k.record.noteLayers(k.sandbox.Layers())
	err := k.box.writeRecord(k.record)
	isFull := errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)
	if isFull && last.Isolation == k.record.Isolation && reflect.DeepEqual(last.Layers, k.record.Layers) {
		return nil
	}
	return err
}

func (b *Box) listen() (int, error) {
	_ = os.Remove(b.path(socketFile)) // the last keeper's
	listener, err := b.atSocket(unix.Bind)
	if err == nil {
		err = unix.Listen(listener, unix.SOMAXCONN)
	}
	if err != nil {
		return -1, fmt.Errorf("make the socket of box %s: %w", b.Name, err)
	}
	return listener, nil
}

// finish sends a conversation's last reply. A caller that is gone needs none.
func (c *conn) finish(f fields, err error) {
	if err != nil {
		_ = c.send("error", fields{}.with("code", CodeOf(err)).with("text", err.Error()))
	} else {
		_ = c.send("ok", f)
	}
}

func (c *conn) say(e event.Event) { _ = c.send("say", fields{}.with("text", e.Message())) }

func (k *keeper) serve(caller *conn) {
	defer caller.close()
	peer, err := unix.GetsockoptUcred(caller.fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil || int(peer.Uid) != os.Geteuid() {
		caller.finish(nil, fmt.Errorf("box %s belongs to another user", k.box.Name))
		return
	}
	request, err := caller.receive()
	if err != nil {
		return
	}
	defer request.closeFiles()
	if request.verb != "status" {
		defer k.use()()
	} else {
		defer k.trimming.Reset(trimDelay)
	}
	caller.finish(k.answer(caller, request))
}

func (k *keeper) answer(caller *conn, request message) (fields, error) {
	switch request.verb {
	case "exec":
		return k.exec(caller, request)
	case "sh":
		return k.runScript(caller, request)
	case "files":
		return nil, k.lendExecutor(caller, request)
	case "room":
		return k.measureRoom()
	case "detach":
		return k.startJob(caller, request)
	case "job":
		k.serveJob(caller, request)
		return nil, nil
	case "status":
		text, err := json.Marshal(k.status())
		return fields{}.with("status", string(text)), err
	case "port":
		return k.publish(request.get("port"))
	case "allow":
		return nil, k.allow(request.all("host"))
	case "pause", "resume":
		return nil, k.setPaused(request.verb == "pause")
	case "stay":
		return nil, k.stay()
	case "hold":
		return nil, k.hold(caller)
	case "stop", "quit":
		k.blame(request.get("by"))
		k.stop(request.verb == "quit")
		return nil, nil
	}
	return nil, fmt.Errorf("box %s was started by a lockrun that knows no %q; stop it and start it again", k.box.Name, request.verb)
}

func (k *keeper) status() Status {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	status := stoppedStatus()
	if status.Pid = os.Getpid(); k.sandbox == nil {
		return status
	}
	status.State, status.Commands, status.Workdir = Running, k.commands, k.sandbox.Workdir()
	if k.paused {
		status.State = Paused
	}
	status.Enforced, status.Degraded = k.sandbox.Enforced()
	if gate, err := k.sandbox.Gate(); err == nil {
		status.Ports = gate.Published()
	}
	return status
}

func (k *keeper) publish(port string) (fields, error) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if k.sandbox == nil {
		return nil, k.box.isStopped()
	}
	address, err := k.sandbox.Publish(port)
	return fields{}.with("address", address), err
}

func (k *keeper) allow(hosts []string) error {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if k.sandbox == nil {
		return k.box.isStopped()
	}
	gate, err := k.sandbox.Gate()
	if err != nil {
		return err
	}
	changed := k.policy
	changed.AllowHosts = nil
	for _, host := range hosts {
		if err := changed.Set("allow-host", host); err != nil {
			return fmt.Errorf("%q: %w", host, err)
		}
	}
	// In this order, a cut network stays cut even if the disk is full.
	if err := gate.Allow(changed.AllowHosts); err != nil {
		return err
	}
	k.policy = changed
	if err := k.box.writePolicy(changed); err != nil {
		return fmt.Errorf("the new list holds only until the box stops: %w", err)
	}
	return nil
}

// log is for what goes wrong with no caller to tell.
func log(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, time.Now().UTC().Format(time.RFC3339), textfile.Printable(err.Error()))
	}
}

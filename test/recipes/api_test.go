package recipes

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/lockrun/lockrun/test/testbed"
)

// mockAPI stands in for a model that has its agent run one shell command, and then says that it is done.
type mockAPI struct {
	mutex    sync.Mutex
	requests []request
}

type request struct{ key, body string }

// toolScript is that command. Only its output has toolMarker in it.
const (
	toolScript = "sh tool.sh"
	toolMarker = "the tool ran"
	lastWords  = "The mock is done."
)

// serveAPI answers for the agent's real host name, with a certificate that only this user trusts.
func (u *user) serveAPI(a agent) *mockAPI {
	u.t.Helper()
	api := &mockAPI{}
	routes := http.NewServeMux()
	routes.HandleFunc("POST "+a.endpoint, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		api.mutex.Lock()
		api.requests = append(api.requests, request{strings.TrimPrefix(r.Header.Get(a.keyHeader), "Bearer "), string(body)})
		api.mutex.Unlock()
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range a.reply(strings.Contains(string(body), a.toolResult)) {
			var parsed struct{ Type string }
			_ = json.Unmarshal([]byte(event), &parsed)
			_, _ = fmt.Fprintf(w, "event: %s\ndata: %s\n\n", parsed.Type, event)
		}
	})
	// Codex first asks for a WebSocket. This status makes it use HTTP at once.
	routes.HandleFunc("GET "+a.endpoint, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUpgradeRequired) })

	server := u.unstartedServer(a.address+":443", routes)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{u.trustedCertificate(a.host)}}
	server.StartTLS()
	return api
}

// take returns the requests since the last call.
func (api *mockAPI) take() (requests []request) {
	api.mutex.Lock()
	defer api.mutex.Unlock()
	requests, api.requests = api.requests, nil
	return requests
}

func (u *user) trustedCertificate(host string) tls.Certificate {
	u.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testbed.Must(u.t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, DNSNames: []string{host},
		NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	testbed.Must(u.t, err)
	u.write("../authority.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	u.env = append(u.env, "SSL_CERT_FILE="+u.home+"/authority.pem")
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

// messagesReply is in the format of Anthropic's Messages API.
func messagesReply(toolHasRun bool) []string {
	block := `{"type": "tool_use", "id": "toolu_` + rand.Text() + `", "name": "Bash", "input": {}}`
	delta, reason := fmt.Sprintf(`{"type": "input_json_delta", "partial_json": %q}`, `{"command": "`+toolScript+`"}`), "tool_use"
	if toolHasRun {
		block, delta, reason = `{"type": "text", "text": ""}`, `{"type": "text_delta", "text": "`+lastWords+`"}`, "end_turn"
	}
	return []string{
		`{"type": "message_start", "message": {"id": "msg_` + rand.Text() + `", "role": "assistant", "model": "mock", "content": [], "usage": {"input_tokens": 1, "output_tokens": 1}}}`,
		`{"type": "content_block_start", "index": 0, "content_block": ` + block + `}`,
		`{"type": "content_block_delta", "index": 0, "delta": ` + delta + `}`,
		`{"type": "content_block_stop", "index": 0}`,
		`{"type": "message_delta", "delta": {"stop_reason": "` + reason + `"}, "usage": {"output_tokens": 1}}`,
		`{"type": "message_stop"}`,
	}
}

// responsesReply is in the format of OpenAI's Responses API.
func responsesReply(toolHasRun bool) []string {
	item := fmt.Sprintf(`{"type": "function_call", "call_id": "call_1", "name": "exec_command", "arguments": %q}`, `{"cmd": "`+toolScript+`"}`)
	if toolHasRun {
		item = `{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "` + lastWords + `"}]}`
	}
	return []string{
		`{"type": "response.created", "response": {"id": "resp_1"}}`,
		`{"type": "response.output_item.done", "item": ` + item + `}`,
		`{"type": "response.completed", "response": {"id": "resp_1"}}`,
	}
}

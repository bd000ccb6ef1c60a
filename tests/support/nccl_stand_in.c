// NCCL's C interface over a local socket, for host memory. Rank 0 sends, and the others receive.
// Where the real one would hang or mix tensors up, because the ranks' calls differ, this fails.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { MISUSE = 5, LOST = 6, MOST_RANKS = 16 };
typedef struct { char internal[128]; } UniqueId;
typedef struct { int rank, size, peers[MOST_RANKS]; } Group;
static const size_t BYTES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};

int ncclGetUniqueId(UniqueId *id) {
  static int count;
  memset(id, 0, sizeof *id);  // A name that begins with a zero needs no file.
  sprintf(id->internal + 1, "nccl-stand-in-%d-%d", getpid(), count++);
  return 0;
}

int ncclCommInitRank(Group **made, int size, UniqueId id, int rank) {
  Group *group = *made = calloc(1, sizeof *group);
  *group = (Group){rank, size};
  struct sockaddr_un address = {AF_UNIX};
  memcpy(address.sun_path, id.internal, sizeof address.sun_path);
  int own = socket(AF_UNIX, SOCK_STREAM, 0), hello[2] = {rank, size};
  if (rank) {
    for (int tries = 0; connect(own, (void *)&address, sizeof address); usleep(10000))
      if (++tries > 3000) return LOST;
    group->peers[0] = own;
    return send(own, hello, sizeof hello, 0) < 0 ? LOST : 0;
  }
  if (bind(own, (void *)&address, sizeof address) || listen(own, size)) return LOST;
  for (int joined = 1; joined < size; joined++) {
    int peer = accept(own, 0, 0);
    if (recv(peer, hello, sizeof hello, MSG_WAITALL) != sizeof hello) return LOST;
    if (hello[1] != size || hello[0] >= size || group->peers[hello[0]]) return MISUSE;
    group->peers[hello[0]] = peer;
  }
  return close(own);
}

static int share(long call, const void *from, void *to, size_t count, int type, Group *group) {
  if (!group) return MISUSE;
  long own[3] = {call, count, type}, theirs[3], bytes = count * BYTES[type];
  if (group->rank) {
    if (recv(group->peers[0], theirs, sizeof theirs, MSG_WAITALL) != sizeof theirs) return LOST;
    if (memcmp(own, theirs, sizeof own)) return MISUSE;
    return recv(group->peers[0], to, bytes, MSG_WAITALL) == bytes ? 0 : LOST;
  }
  for (int rank = 1; rank < group->size; rank++)
    if (send(group->peers[rank], own, sizeof own, MSG_NOSIGNAL) < 0 ||
        send(group->peers[rank], from, bytes, MSG_NOSIGNAL) != bytes)
      return LOST;
  return 0;
}

int ncclBroadcast(const void *from, void *to, size_t count, int type, int root, Group *group) {
  return root ? MISUSE : share(1, from, to, count, type, group);
}

// Only ever of zeros.
int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation, Group *group) {
  return operation ? MISUSE : share(2, from, to, count, type, group);
}

int ncclCommAbort(Group *group) {
  for (int rank = 0; rank < group->size; rank++)
    if (group->peers[rank]) shutdown(group->peers[rank], SHUT_RDWR);
  return 0;
}

int ncclGetVersion(int *version) { return *version = 22907, 0; }
const char *ncclGetErrorString(int code) { return code == MISUSE ? "invalid usage" : "remote error"; }

// vLLM looks these up, and does not call them to receive weights.
#define UNUSED(name) int nccl##name(void) { return MISUSE; }
UNUSED(AllGather) UNUSED(CommDestroy) UNUSED(CommResume) UNUSED(CommSuspend) UNUSED(GroupEnd)
UNUSED(CommWindowDeregister) UNUSED(CommWindowRegister) UNUSED(GroupStart) UNUSED(Recv)
UNUSED(Reduce) UNUSED(ReduceScatter) UNUSED(Send)

#include "shared/system/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "proto/layout.h"
#include "shared/errors.h"

namespace envring {
namespace {

constexpr uint32_t kFrameMagic = 0x52'56'4e'45;  // "ENVR"

struct Frame {
  uint32_t magic;
  uint32_t version;
  uint32_t size;
  uint32_t fds;
};

struct alignas(cmsghdr) Ancillary {
  char bytes[CMSG_SPACE(kMaxMessageFds * sizeof(int))];
};

void check(const Frame& frame, uint32_t max_bytes) {
  if (frame.magic != kFrameMagic) throw ProtocolError("the peer does not speak envring's protocol");
  if (frame.version != kProtocolVersion) {
    throw ProtocolError(
        "the client and the server are of different versions: this side speaks "
        "protocol version " +
        std::to_string(kProtocolVersion) + " and the other " + std::to_string(frame.version) +
        ". Run both from one install of envring, and restart any daemon.");
  }
  if (frame.size > max_bytes) {
    throw ProtocolError("a message of " + std::to_string(frame.size) +
                        " bytes is over the limit of " + std::to_string(max_bytes));
  }
}

template <class Element>
bool is_aligned(const flatbuffers::Vector<Element>* vector) {
  return vector == nullptr || vector->size() == 0 ||
         reinterpret_cast<uintptr_t>(vector->Data()) % alignof(Element) == 0;
}

bool is_aligned(const control::Leaf* leaf) {
  return leaf == nullptr ||
         (is_aligned(leaf->shape()) && is_aligned(leaf->low()) && is_aligned(leaf->high()));
}

// The verifier aligns a vector only to its length's four bytes. Only leaves have wider elements.
bool is_aligned(const control::Envelope& envelope) {
  const control::Shape* shape = nullptr;
  if (const control::Attached* attached = envelope.body_as_Attached()) shape = attached->shape();
  if (const control::Serve* serve = envelope.body_as_Serve()) shape = serve->shape();
  const control::Spaces* spaces = shape != nullptr ? shape->spaces() : nullptr;
  if (const control::Built* built = envelope.body_as_Built()) spaces = built->spaces();
  if (spaces == nullptr) return true;
  bool aligned = is_aligned(spaces->action());
  for (size_t i = 0; spaces->observation() != nullptr && i < spaces->observation()->size(); ++i) {
    aligned = aligned && is_aligned(spaces->observation()->Get(i));
  }
  return aligned;
}

}  // namespace

Message Message::parse(std::span<const uint8_t> bytes) {
  flatbuffers::Verifier verifier(bytes.data(), bytes.size());
  if (!control::VerifyEnvelopeBuffer(verifier)) throw ProtocolError("a message is malformed");
  const control::Envelope* envelope = control::GetEnvelope(bytes.data());
  // FlatBuffers' verifier lets an unknown or a missing body through.
  if (envelope->body() == nullptr || envelope->body_type() == control::Body::NONE ||
      envelope->body_type() > control::Body::MAX) {
    throw ProtocolError("a message has no known body");
  }
  if (const control::Event* event = envelope->body_as_Event();
      event != nullptr && (event->news() == nullptr || event->news_type() == control::News::NONE ||
                           event->news_type() > control::News::MAX)) {
    throw ProtocolError("an event has no known news");
  }
  if (!is_aligned(*envelope)) throw ProtocolError("a message has a misaligned vector");
  control::EnvelopeT unpacked;
  envelope->UnPackTo(&unpacked);
  Message message;
  message.request = unpacked.request;
  message.body = std::move(unpacked.body);
  return message;
}

control::FailureT failure(control::Fault fault, std::string text) {
  control::FailureT message;
  message.fault = fault;
  message.text = std::move(text);
  return message;
}

control::DeathT death(control::Cause cause, std::string text) {
  control::DeathT message;
  message.cause = cause;
  message.text = std::move(text);
  return message;
}

void Channel::post(Message message) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(control::CreateEnvelope(builder, message.request, message.body.type,
                                         message.body.Pack(builder)));
  const Frame frame{kFrameMagic, kProtocolVersion, builder.GetSize(),
                    static_cast<uint32_t>(message.fds.size())};
  check(frame, kMaxMessageBytes);
  Outgoing& out = outgoing_.emplace_back();
  out.bytes.assign(reinterpret_cast<const char*>(&frame), sizeof frame);
  out.bytes.append(reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize());
  out.fds = std::move(message.fds);
}

bool Channel::flush() {
  while (!outgoing_.empty()) {
    Outgoing& out = outgoing_.front();
    iovec piece{out.bytes.data() + out.sent, out.bytes.size() - out.sent};
    msghdr header{};
    header.msg_iov = &piece;
    header.msg_iovlen = 1;
    Ancillary ancillary{};
    if (out.sent == 0 && !out.fds.empty()) {
      header.msg_control = ancillary.bytes;
      header.msg_controllen = CMSG_SPACE(out.fds.size() * sizeof(int));
      cmsghdr* rights = CMSG_FIRSTHDR(&header);
      *rights = {CMSG_LEN(out.fds.size() * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
      for (size_t i = 0; i < out.fds.size(); ++i) {
        const int fd = out.fds[i].get();
        std::memcpy(CMSG_DATA(rights) + (i * sizeof fd), &fd, sizeof fd);
      }
    }
    const ssize_t sent = sendmsg(fd(), &header, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    if (sent < 0 && errno == ETOOMANYREFS) throw_errno("passing descriptors");
    if (sent < 0) throw PeerGone();
    out.sent += sent;
    if (out.sent == out.bytes.size()) outgoing_.pop_front();
  }
  return true;
}

bool Channel::fill(size_t size) {
  while (incoming_.size() < size) {
    // The buffer grows with what has arrived, and not with what a header promises.
    const size_t have = incoming_.size();
    incoming_.resize(std::min<size_t>(size, have + (1U << 18)));
    iovec piece{incoming_.data() + have, incoming_.size() - have};
    Ancillary ancillary{};
    msghdr header{nullptr, 0, &piece, 1, ancillary.bytes, sizeof ancillary.bytes, 0};
    const ssize_t got = recvmsg(fd(), &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    const bool later = got < 0 && (errno == EAGAIN || errno == EINTR);
    incoming_.resize(have + std::max<ssize_t>(got, 0));
    if (later) return false;
    if (got <= 0) throw PeerGone();
    for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr;
         part = CMSG_NXTHDR(&header, part)) {
      if (part->cmsg_type != SCM_RIGHTS) continue;
      for (size_t at = 0; at + CMSG_LEN(0) < part->cmsg_len; at += sizeof(int)) {
        int received = -1;
        std::memcpy(&received, CMSG_DATA(part) + at, sizeof received);
        incoming_fds_.emplace_back(received);
      }
    }
    if (incoming_fds_.size() > kMaxMessageFds) throw ProtocolError("too many descriptors arrived");
  }
  return true;
}

std::optional<Message> Channel::poll() {
  Frame frame{};
  if (!fill(sizeof frame)) return std::nullopt;
  std::memcpy(&frame, incoming_.data(), sizeof frame);
  check(frame, max_bytes_);
  if (!fill(sizeof frame + frame.size)) return std::nullopt;
  if (incoming_fds_.size() != frame.fds) {
    throw ProtocolError(std::string("descriptors were lost on the way") + limit_behind(EMFILE));
  }
  const std::vector<uint8_t> bytes = std::exchange(incoming_, {});
  incoming_.reserve(sizeof frame);  // so that a poll during a slow step allocates nothing
  Message message = Message::parse(std::span(bytes).subspan(sizeof frame));
  message.fds = std::exchange(incoming_fds_, {});
  return message;
}

void Channel::send(Message message) {
  post(std::move(message));
  while (!flush()) wait_for_fd(fd(), POLLOUT, kNever);
}

Message Channel::receive() {
  while (true) {
    if (std::optional<Message> message = poll()) return std::move(*message);
    wait_for_fd(fd(), POLLIN, kNever);
  }
}

}  // namespace envring

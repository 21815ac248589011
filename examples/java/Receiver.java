// Receives Closeout's events and moves a shop's stock. docs/connecting.md walks through it.
// It needs Java 8 or later, Jackson, and a JDBC driver. Its tables are those of examples/shop/app.py.

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.net.httpserver.Headers;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Instant;
import java.util.Base64;
import java.util.Objects;
import java.util.concurrent.Executors;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

public class Receiver {
    private static final int MAX_BODY_BYTES = 1 << 20;
    private static final long MAX_AGE_SECONDS = 300;
    private static final ObjectMapper JSON = new ObjectMapper();

    private final String jdbcUrl;
    private final SecretKeySpec key;

    Receiver(String jdbcUrl, String secret) {
        this.jdbcUrl = jdbcUrl;
        this.key = new SecretKeySpec(Base64.getDecoder().decode(secret.replaceFirst("^whsec_", "")), "HmacSHA256");
    }

    public static void main(String[] arguments) throws IOException {
        String secret = System.getenv("CLOSEOUT_SHOP_SECRET");
        if (secret == null || arguments.length != 2) {
            System.err.println("Set CLOSEOUT_SHOP_SECRET, and give a port and a JDBC URL as arguments.");
            System.exit(2);
        }
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), 0);
        server.createContext("/closeout", new Receiver(arguments[1], secret)::handle);
        server.setExecutor(Executors.newFixedThreadPool(8));
        server.start();
    }

    private void handle(HttpExchange exchange) throws IOException {
        int status;
        try {
            byte[] body = readBody(exchange.getRequestBody());
            status = isSigned(exchange.getRequestHeaders(), body) ? answer(JSON.readTree(body)) : 401;
        } catch (Exception error) {
            error.printStackTrace();
            status = 500; // Closeout sends the event again
        }
        exchange.sendResponseHeaders(status, -1);
        exchange.close();
    }

    /** Checks the Standard Webhooks signature. Give it the bytes that arrived, not JSON that was written again. */
    boolean isSigned(Headers headers, byte[] body) throws GeneralSecurityException {
        String id = Objects.toString(headers.getFirst("webhook-id"), "");
        String timestamp = Objects.toString(headers.getFirst("webhook-timestamp"), "");
        if (!timestamp.matches("\\d{1,12}")
                || Math.abs(Instant.now().getEpochSecond() - Long.parseLong(timestamp)) > MAX_AGE_SECONDS) {
            return false;
        }
        Mac mac = Mac.getInstance("HmacSHA256");
        mac.init(key);
        mac.update(utf8(id + "." + timestamp + "."));
        byte[] expected = utf8("v1," + Base64.getEncoder().encodeToString(mac.doFinal(body)));
        // While the secret is being rotated, there are two signatures.
        for (String signature : Objects.toString(headers.getFirst("webhook-signature"), "").split(" ")) {
            if (MessageDigest.isEqual(expected, utf8(signature))) {
                return true;
            }
        }
        return false;
    }

    /** Returns the HTTP status. It is stored together with the stock, so a repeat gets the same and moves nothing. */
    int answer(JsonNode event) throws SQLException {
        String id = event.path("id").asText();
        try (Connection db = DriverManager.getConnection(jdbcUrl)) {
            try (PreparedStatement query = prepare(db, "SELECT status FROM answers WHERE event_id = ?", id);
                    ResultSet earlier = query.executeQuery()) {
                if (earlier.next()) {
                    return earlier.getInt(1);
                }
            }
            db.setAutoCommit(false);
            try {
                int status = apply(db, event.path("type").asText(), event.path("data")) ? 200 : 409;
                if (status == 409) {
                    db.rollback();
                }
                // If a repeat is being handled at this very moment, the primary key fails one of the two.
                update(db, "INSERT INTO answers (event_id, status) VALUES (?, ?)", id, status);
                db.commit();
                return status;
            } catch (SQLException | RuntimeException error) {
                db.rollback();
                throw error;
            }
        }
    }

    /** Returns false to refuse. An order holds its stock in every state but "closed", so stock moves only with that. */
    private static boolean apply(Connection db, String type, JsonNode order) throws SQLException {
        String orderNo = order.path("order_no").asText();
        String deadline = order.path("deadline").asText();
        switch (type) {
            case "order.closed":
                for (String state : new String[] {"pending", "paid", "shipped"}) {
                    if (move(db, orderNo, state, "closed")) {
                        changeStock(db, orderNo, +1);
                    }
                }
                return true;
            case "order.reopen_requested":
                return !move(db, orderNo, "closed", "pending") || changeStock(db, orderNo, -1);
            case "order.paid":
            case "order.reopened":
                if (order.path("state").asText().equals("paid")) {
                    move(db, orderNo, "pending", "paid");
                } else if (order.path("state").asText().equals("pending")) {
                    move(db, orderNo, "paid", "pending"); // its payment was taken back
                }
                return true;
            case "order.reminder":
                writeToBuyer(db, orderNo, "pending", "Please pay by " + deadline + ".");
                return true;
            case "order.instalment_paid":
                writeToBuyer(db, orderNo, "pending", "Thank you. Please pay the balance by " + deadline + ".");
                return true;
            case "order.timer":
                if (order.path("timer").asText().equals("review")) {
                    writeToBuyer(db, orderNo, "paid", "How do you like your order?");
                }
                return true;
            default:
                return true; // nothing that this shop acts on
        }
    }

    /** Changes an order's state, and returns false if it was not in the state {@code from}. */
    private static boolean move(Connection db, String orderNo, String from, String to) throws SQLException {
        return update(db, "UPDATE orders SET state = ? WHERE order_no = ? AND state = ?", to, orderNo, from) == 1;
    }

    /** Gives an order's goods back (+1) or takes them (-1). Returns false if too few are in stock. */
    private static boolean changeStock(Connection db, String orderNo, int sign) throws SQLException {
        try (PreparedStatement query = prepare(db, "SELECT sku, quantity FROM orders WHERE order_no = ?", orderNo);
                ResultSet order = query.executeQuery()) {
            order.next();
            int change = sign * order.getInt("quantity");
            String sql = "UPDATE products SET stock = stock + ? WHERE sku = ? AND stock + ? >= 0";
            return update(db, sql, change, order.getString("sku"), change) == 1;
        }
    }

    /** Stands for a mail's outbox. It writes only while the order is in the given state. */
    private static void writeToBuyer(Connection db, String orderNo, String state, String words) throws SQLException {
        String sql = "INSERT INTO messages SELECT order_no, ? FROM orders WHERE order_no = ? AND state = ?";
        update(db, sql, words, orderNo, state);
    }

    private static int update(Connection db, String sql, Object... values) throws SQLException {
        try (PreparedStatement statement = prepare(db, sql, values)) {
            return statement.executeUpdate();
        }
    }

    private static PreparedStatement prepare(Connection db, String sql, Object... values) throws SQLException {
        PreparedStatement statement = db.prepareStatement(sql);
        for (int index = 0; index < values.length; index++) {
            statement.setObject(index + 1, values[index]);
        }
        return statement;
    }

    /** Reads up to the limit. A longer body is cut, and then fails the check of its signature. */
    private static byte[] readBody(InputStream stream) throws IOException {
        ByteArrayOutputStream body = new ByteArrayOutputStream();
        byte[] chunk = new byte[8192];
        for (int count; body.size() < MAX_BODY_BYTES && (count = stream.read(chunk)) > 0; ) {
            body.write(chunk, 0, count);
        }
        return body.toByteArray();
    }

    private static byte[] utf8(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }
}

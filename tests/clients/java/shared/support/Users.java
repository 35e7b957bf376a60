package support;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static support.Names.unique;

import java.util.Map;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.remoting.RPCHook;

/** Credentials, for the features whose broker has access control. */
public final class Users {
    private static final String ADMIN_SECRET = System.getenv().getOrDefault("ADMIN_SECRET", "");
    /** Signs as the super user, where there is one. The other support classes use it. */
    public static final RPCHook ADMIN = ADMIN_SECRET.isEmpty() ? null : signer("admin", ADMIN_SECRET);

    private Users() {}

    public static RPCHook signer(String user, String secret) {
        return new AclClientRPCHook(new SessionCredentials(user, secret));
    }

    /** A new user who is allowed one action on each resource. Java 4.9 has no method for this. */
    public static RPCHook allowed(Map<String, String> actions) throws Exception {
        String user = unique("user");
        String secret = unique("geheimnis-ü");
        ask(3001, "{\"password\":\"%s\"}".formatted(secret), Map.of("username", user));
        for (var rule : actions.entrySet()) {
            String body = """
                    {"subject":"User:%s","policies":[{"entries":[{"resource":"%s","actions":["%s"],"decision":"Allow"}]}]}
                    """.formatted(user, rule.getKey(), rule.getValue());
            ask(3006, body, Map.of("subject", "User:" + user));
        }
        return signer(user, secret);
    }

    private static void ask(int code, String body, Map<String, Object> fields) throws Exception {
        var response = Admin.invoke(code, body, fields);
        assertEquals(Code.SUCCESS, response.getCode(), response.getRemark());
    }
}
